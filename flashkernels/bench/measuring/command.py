"""Run a study: `python -m experiments study=kde_runtime`. EXPERIMENTS.md lists the options."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import hydra
from omegaconf import DictConfig

from experiments.harness import config, supervisor
from experiments.harness.study import StudyError

_USAGE = """usage: flashkernels study [-m] study=NAME [scale=SCALE] [run=NAME] [AXIS=VALUE ...]

Measures a study into results/<run>/, by default results/adhoc/. Give several values as n=[1,2], or
with -m as n=1,2. `study=NAME --cfg job` shows its axes and every other key.

The studies are"""


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except StudyError as error:
        sys.exit(f"error: {error}")


@hydra.main(config_path=str(config.CONF), config_name="config", version_base="1.3")
def main(composed: DictConfig) -> None:
    with _plain_errors():
        supervisor.run(config.job(composed))


def _check(words: list[str]) -> None:
    """What Hydra would refuse without saying what is valid. With its other flags, leave it be."""
    flags = {word for word in words if word.startswith("-")} - {"-m", "--multirun"}
    if flags & {"-h", "--help"}:
        print(_USAGE, ", ".join(config.names("study")))
        sys.exit()
    if not flags:
        with _plain_errors():
            config.check_keys([word for word in words if not word.startswith("-")])


if __name__ == "__main__":
    _check(sys.argv[1:])
    main()
