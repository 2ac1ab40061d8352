"""The LogUp stage: one proof on both back ends, which the verifier takes whole or not at all."""

import copy
import dataclasses
import json
from functools import partial

import pytest
import torch

from flashkernels import gkr
from flashkernels._runtime import devices
from flashkernels.gkr import BABYBEAR, KOALABEAR, JaggedTrace, logup
from flashkernels.gkr.logup import main, preprocessed, receive, send
from tests.conftest import HAS_GPU, is_interpreted, skip_in_the_interpreter
from tests.gkr import definition
from tests.gkr.definition import draw, fields

COMMITMENT = b"a root"


def machine(field, height, rows=5):
    """`Cpu` looks numbers up in `Range`, and passes pairs to `Memory`, which reverses them."""
    cpu = torch.cat([torch.randint(rows, (1, height)), draw(field, 3, height)])
    memory = torch.stack([(2 * cpu[1] - cpu[2] + 9) % field.p, cpu[2], cpu[3]]).flip(1)
    counts = cpu[0].bincount(minlength=rows)[None]
    empty = torch.zeros(2, 0, dtype=torch.int64)
    tables = (
        {"Range": torch.arange(rows)[None]},
        {"Cpu": cpu, "Memory": memory, "Range": counts, "Idle": empty, "Unread": draw(field, 1, 3)},
    )
    interactions = {
        "Range": [receive(0, [preprocessed(0)], main(0))],
        "Memory": [receive(7, [main(0), -main(1)], 1 - main(2))],
        "Idle": [send(0, [main(1) + 1])],
        "Cpu": [send(0, [main(0)]), send(7, [2 * main(1) - main(2) + 9, 0 - main(2)], 1 - main(3))],
    }
    return tables, interactions


def proved(tables, interactions, field=KOALABEAR, device="cpu", **options):
    trace = JaggedTrace.from_tables(*tables, field, device=device)
    return logup.prove(trace, interactions, COMMITMENT, **options), trace.shapes


def on_numba(monkeypatch, *arguments):
    with monkeypatch.context() as patch:
        patch.setattr(devices, "uses_triton", lambda _: False)
        return proved(*arguments)[0]


@fields
def test_both_back_ends_give_a_proof_that_opens_to_the_columns(device, field, monkeypatch):
    tables, interactions = machine(field, *((7, 5) if field == KOALABEAR else (3, 4)))
    proof, shapes = proved(tables, interactions, field, device)
    assert proof == on_numba(monkeypatch, tables, interactions, field)
    point, *opened = logup.verify(proof, shapes, interactions, COMMITMENT, field)
    assert [list(x) for x in opened] == [["Range"], ["Cpu", "Memory", "Range"]]
    for section, own in zip(tables, opened, strict=True):
        for name, values in own.items():
            exact = definition.evaluate([section[name]], torch.tensor(point), field)
            assert values == dict(enumerate(exact))


@fields
@pytest.mark.parametrize("height", [0, 1, 4, 33, 129, 2048, 2049, 70_001])
def test_any_height(request, device, field, height, monkeypatch):
    skip_in_the_interpreter(request)
    tables, interactions = machine(field, height, rows=min(height + 1, 300))
    proof, shapes = proved(tables, interactions, field, device)
    assert proof == on_numba(monkeypatch, tables, interactions, field)
    point, _, opened = logup.verify(proof, shapes, interactions, COMMITMENT, field)
    eq = gkr.reference.eq_table(torch.tensor(point), field)
    assert [opened["Range"][0]] == gkr.reference.evaluate(tables[1]["Range"], eq, field).tolist()


@pytest.mark.parametrize("count", [1, 2, 9, 1100])
def test_any_number_of_interactions(request, device, count):
    """The two rows cancel. The last table has none, and is the tallest."""
    skip_in_the_interpreter(request)
    tables = {}, {"a": [[1, KOALABEAR.p - 1], [6, 6]], "b": torch.zeros(1, 100, dtype=torch.int32)}
    interactions = {"a": [send(kind, [main(1)] * (kind % 3), main(0)) for kind in range(count)]}
    proof, shapes = proved(tables, interactions, device=device)
    assert len(logup.verify(proof, shapes, interactions, COMMITMENT, KOALABEAR).point) == 7


def test_interactions_that_change_between_proofs():
    """The same objects, with other heights, in another field, and in a list that is altered."""
    own = [send(0, [main(0)]), receive(0, [main(1)])]
    for field, row in [(KOALABEAR, [5]), (KOALABEAR, [5, 6, 7]), (BABYBEAR, [5])]:
        proof, shapes = proved(({}, {"a": [row, row]}), {"a": own}, field)
        logup.verify(proof, shapes, copy.deepcopy({"a": own}), COMMITMENT, field)
    with pytest.raises(ValueError, match="reads main column 1"):
        proved(({}, {"a": [[5]]}), {"a": own})
    own[1] = receive(0, [main(1) + 1])
    with pytest.raises(ValueError, match="unbalanced"):
        proved(({}, {"a": [[5], [5]]}), {"a": own})


def test_an_interaction_keeps_its_own_values():
    values = [main(0)]
    interaction = logup.Interaction(0, values, send(0, []).multiplicity)
    values.append(main(1))
    assert interaction == send(0, [main(0)])


class Recording(logup.HashTranscript):
    def __init__(self, *fixed):
        super().__init__()
        self.absorbed, self.drawn, self._fixed = [], [], list(fixed)

    def absorb(self, data):
        self.absorbed.append((len(self.drawn), data))
        super().absorb(data)

    def challenge(self, field):
        self.drawn.append(self._fixed.pop(0) if self._fixed else super().challenge(field))
        return self.drawn[-1]


def test_the_outputs_are_the_sums_of_each_half_of_the_rows():
    (tables, interactions), transcript = machine(KOALABEAR, 7), Recording()
    proof, _ = proved(tables, interactions, transcript=transcript)
    alpha, _, beta = transcript.drawn[:3]
    for half, cells in enumerate(tables[1]["Cpu"][0].split(4)):
        n, d = [0, 0, 0, 0], [1, 0, 0, 0]
        for cell in cells.tolist():
            own = [a + cell * b for a, b in zip(alpha, beta, strict=True)]
            n = [
                (x + y) % KOALABEAR.p
                for x, y in zip(definition.times(n, own, KOALABEAR), d, strict=True)
            ]
            d = definition.times(d, own, KOALABEAR)
        assert proof.outputs[0][2 * half : 2 * half + 2] == [n, d]


def test_a_transcript_of_ones_own_ends_in_the_same_state_on_both_sides():
    tables, interactions = machine(KOALABEAR, 7)
    ours, theirs = Recording([5, 4, 3, 2]), Recording([5, 4, 3, 2])
    proof, shapes = proved(tables, interactions, transcript=ours)
    logup.verify(
        json.loads(json.dumps(proof)),
        shapes,
        interactions,
        COMMITMENT,
        KOALABEAR,
        transcript=theirs,
    )
    assert (ours.absorbed, ours.drawn) == (theirs.absorbed, theirs.drawn)
    assert ours.absorbed[0] == (0, len(COMMITMENT).to_bytes(8, "little") + COMMITMENT)
    with pytest.raises(logup.InvalidProof):
        logup.verify(proof, shapes, interactions, COMMITMENT, KOALABEAR)


def state_of(transcript):
    """As a later stage would see it."""
    return transcript.challenge(KOALABEAR)


def test_the_default_transcript_gives_the_bytes_and_the_state_of_the_hosts(request, device):
    """The transcripts have been in use before."""
    tables, interactions = machine(KOALABEAR, 2500)
    if is_interpreted(request):
        tables = {}, {"a": [[5, 6, 7]]}
        interactions = {"a": [send(0, [main(0)]), receive(0, [main(0)])]}
    default, own = logup.HashTranscript(), Recording()
    proofs = []
    for transcript in (default, own):
        transcript.absorb(b"an earlier stage")
        proofs.append(proved(tables, interactions, device=device, transcript=transcript)[0])
    assert json.dumps(proofs[0]) == json.dumps(proofs[1])
    assert state_of(default) == state_of(own)
    # The opening, the outputs, each round, each layer's ends, and the columns.
    assert len(own.absorbed) == 1 + 4 + 1 + sum(len(x.rounds) + 1 for x in proofs[1].layers) + 1


@pytest.mark.parametrize("on_the_class", [False, True])
def test_a_transcript_with_a_method_replaced_is_ones_own(monkeypatch, triton_device, on_the_class):
    transcript, absorbed = logup.HashTranscript(), []
    monkeypatch.setattr(type(transcript) if on_the_class else transcript, "absorb", absorbed.append)
    tables, interactions = ({}, {"a": [[1]]}), {"a": [send(0, [main(0)], 0)]}
    proved(tables, interactions, device=triton_device, transcript=transcript)
    assert [len(x) for x in absorbed[4:]] == [64, 32, 64, 16]


@pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")
@pytest.mark.parametrize("height", [7, 70_001])
def test_the_waits_do_not_grow_with_the_rounds(height):
    from flashkernels.bench.measuring import gpu

    tables, interactions = machine(KOALABEAR, height)
    trace = JaggedTrace.from_tables(*tables, device="cuda")
    call = partial(logup.prove, trace, interactions, COMMITMENT)
    rounds = sum(len(layer.rounds) for layer in call().layers)
    with (recording := gpu.Recording()).running():
        recording.call("prove", call)
    found = recording.activities["prove"][0]
    assert found.waits <= 4
    assert found.launches <= rounds + 8 * len(call().layers) + 60


def lists_in(part):
    yield part
    for inner in part if not isinstance(part[0], int) else ():
        yield from lists_in(inner)


def test_a_change_to_any_part_of_a_proof_is_rejected():
    tables, interactions = machine(KOALABEAR, 7)
    proof, shapes = proved(tables, interactions)
    proof = json.loads(json.dumps(proof))
    parts = list(lists_in(proof))
    assert sum(isinstance(x[0], int) for x in parts) == 20 + (8 + 4) + (10 + 4) + 9
    for part in parts:
        whole = copy.copy(part)
        changes = [whole[:-1], [*whole, whole[-1]]]
        if isinstance(part[0], int):
            changes += [
                [(x + (i == c)) % KOALABEAR.p for i, x in enumerate(whole)] for c in range(4)
            ]
            changes += [[whole[0] + KOALABEAR.p, *whole[1:]], [float(whole[0]), *whole[1:]]]
        for part[:] in changes:
            with pytest.raises(logup.InvalidProof):
                logup.verify(proof, shapes, interactions, COMMITMENT, KOALABEAR)
        part[:] = whole
    logup.verify(proof, shapes, interactions, COMMITMENT, KOALABEAR)


def test_the_first_challenge_depends_on_the_whole_statement():
    tables, interactions = machine(KOALABEAR, 7)
    proof, (fixed, shapes) = proved(tables, interactions)
    same = {"shapes": (fixed, shapes), "interactions": interactions, "commitment": COMMITMENT}
    firsts = set()
    for change in [
        {"commitment": b"another"},
        {"shapes": (fixed, shapes | {"Unread": (1, 2)})},
        {"shapes": (fixed, shapes | {"Cpu": (4, 8)})},
        {"interactions": interactions | {"Idle": [send(0, [main(1) + 2])]}},
        {"interactions": interactions | {"Idle": [receive(0, [main(1) + 1])]}},
        {"interactions": interactions | {"Idle": [send(1, [main(1) + 1])]}},
    ]:
        with pytest.raises(logup.InvalidProof):
            logup.verify(
                proof, **same | change, field=KOALABEAR, transcript=(transcript := Recording())
            )
        firsts.add(tuple(transcript.drawn[0]))
    assert len(firsts) == 6
    with pytest.raises(logup.InvalidProof):
        logup.verify(proof, **same, field=BABYBEAR)


def test_an_honest_proof_of_unbalanced_lookups_is_rejected(monkeypatch):
    tables, interactions = machine(KOALABEAR, 7)
    tables[1]["Range"][0, 2] += 1
    with pytest.raises(
        ValueError, match=r"kind 0 are unbalanced: .* \[2\], which is received .* by 1"
    ):
        proved(tables, interactions)

    outputs, balanced = logup.prover.Circuit.outputs, [[0] * 4, [1, 0, 0, 0]]
    monkeypatch.setattr(logup.prover.Circuit, "outputs", lambda self: (outputs(self)[0], balanced))
    proof, shapes = proved(tables, interactions)
    with pytest.raises(logup.InvalidProof, match="do not add up to zero"):
        logup.verify(proof, shapes, interactions, COMMITMENT, KOALABEAR)


def test_unbalanced_lookups_name_a_tuple_and_its_row(device):
    tables = {}, {"a": [[1, 2]], "b": [[1, 9, 2], [1, 3, 1]]}
    interactions = {"a": [receive(4, [main(0), 5])], "b": [send(4, [main(0), 5], main(1))]}
    message = r"row 1, interaction 0 of table 'b' has \[9, 5\], which is sent more .* by 3$"
    with pytest.raises(ValueError, match=message):
        proved(tables, interactions, device=device)


def in_montgomery_form(section, field):
    return {name: field.to_montgomery(table) for name, table in section.items()}


@fields
def test_a_trace_in_montgomery_form_is_told_so(device, field):
    """Its cells are random, so they look alike in either form."""
    cells = draw(field, 1, 4)
    tables = {"a": torch.cat([cells, (cells + 9) % field.p])}
    interactions = {"a": [send(3, [main(0) + 9]), receive(3, [main(1)])]}
    with pytest.raises(ValueError, match=r"kind 3 .* but balance .* Montgomery .*from_montgomery"):
        proved(({}, in_montgomery_form(tables, field)), interactions, field, device)


@fields
def test_montgomery_form_in_some_tables_or_beside_another_fault(device, field):
    fixed, rest = {"Digits": [[0, 1, 2, 3]]}, {"Cpu": [[3, 1, 3, 0]], "Digits": [[1, 1, 0, 2]]}
    interactions = {"Cpu": [send(0, [main(0)])], "Digits": [receive(0, [preprocessed(0)], main(0))]}
    fixed, wrong = (in_montgomery_form(x, field) for x in (fixed, rest | {"Cpu": [[3, 1, 2, 0]]}))
    for tables, more in [(rest, ""), (wrong, ", main table 'Cpu', main table 'Digits'")]:
        message = f"at row .* Montgomery form .* in preprocessed table 'Digits'{more}: "
        with pytest.raises(ValueError, match=message):
            proved((fixed, tables), interactions, field, device)


def test_a_zero_denominator(device):
    interactions = {"a": [send(1, [main(0) + 1]), receive(1, [main(0) + 1]), send(0, [main(0)], 0)]}
    transcript = Recording([KOALABEAR.p - 8, 0, 0, 0], [0, 1, 0, 0], [1, 0, 0, 0])
    with pytest.raises(
        ValueError, match="interaction 2 of table 'a' has a zero denominator at row 1"
    ):
        proved(({}, {"a": [[7, 8, 9]]}), interactions, device=device, transcript=transcript)


@pytest.mark.parametrize("read", [0, 1])
def test_unchecked_cells_are_checked_before_a_proof_is_returned(read):
    buffer = torch.tensor([3, -1, 4, 4], dtype=torch.int32)
    trace = JaggedTrace.from_buffer(buffer, {}, {"a": (0, 2, 2)}, check="on_use")
    with pytest.raises(ValueError, match="main table 'a' has -1"):
        logup.prove(trace, {"a": [send(0, [main(read)]), receive(0, [main(1)])]}, COMMITMENT)


TRACE = JaggedTrace.from_tables({"b": [[1]]}, {"a": [[1, 2]], "b": [[1, 2]]}, device="cpu")
FINE = {"a": [send(0, [main(0)], 0)]}


def prove(interactions, commitment=COMMITMENT, **options):
    return logup.prove(TRACE, interactions, commitment, **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: prove({"a": [send(0, [1]), send(0, [main(1)])]}),
            "1 of table 'a' reads main column 1",
        ),
        (
            lambda: prove({"a": [send(0, [], preprocessed(0))]}),
            "preprocessed column 0, which does not",
        ),
        (lambda: prove({"c": [send(0, [])]}), "'c', which the trace lacks"),
        (lambda: prove({"b": [send(0, [])]}), "1 preprocessed rows and 2 main"),
        (
            lambda: prove({"a": [send(0, [1]), receive(0, [1, 0])]}),
            "2 values, where another of kind 0",
        ),
        (lambda: prove({"a": [send(KOALABEAR.p, [])]}), "outside 0 to p - 1"),
        (lambda: prove({"a": [send(0, [2**63])]}), "beyond 63 bits"),
        (lambda: prove({"a": []}), "no interactions"),
        (lambda: prove({"a": send(0, [])}), "must be a list"),
        (lambda: prove([send(0, [])]), "must be a dict"),
        (lambda: prove(FINE, "text"), "must be bytes"),
        (lambda: prove(FINE, transcript=b""), "absorb"),
        (lambda: prove(FINE, transcript=Recording([0, 0, 0, 0])), "nonzero element"),
        (lambda: logup.prove({}, FINE, COMMITMENT), "JaggedTrace"),
        (lambda: logup.verify(None, TRACE.shapes, FINE, COMMITMENT, KOALABEAR), "proof is invalid"),
        (
            lambda: logup.verify(None, TRACE.layout, FINE, COMMITMENT, KOALABEAR),
            "as trace.shapes is",
        ),
        (lambda: main(0) * main(1), "not affine"),
        (lambda: main(0) + 0.5, "must be an integer"),
        (lambda: send(0, {0: main(0)}), "must be a list"),
        (lambda: prove({"a": [dataclasses.replace(send(0, []), kind=-1)]}), "has kind -1"),
        (lambda: logup.Interaction(0, (main(0),), 1), "with logup.send"),
        (lambda: prove(FINE, transcript=logup.HashTranscript), "an object with"),
        (lambda: prove(FINE, transcript=Recording([1.5, 0, 0, 0])), "four integers"),
        (lambda: logup.verify(None, ({}, {"a": (1, 2**70)}), FINE, b"", KOALABEAR), "2\\^48"),
        (lambda: main(-1), "0 or more"),
        (lambda: send(0, main(0)), "must be a list"),
    ],
)
def test_bad_calls(call, message):
    with pytest.raises(ValueError, match=message):
        call()
