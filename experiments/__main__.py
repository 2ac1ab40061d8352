"""Run a study: `python -m experiments study=kde_runtime`. EXPERIMENTS.md lists the options."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import hydra
from omegaconf import DictConfig

from experiments.harness import config, supervisor
from experiments.harness.study import StudyError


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


if __name__ == "__main__":
    if {word for word in sys.argv[1:] if "=" not in word} <= {"-m", "--multirun"}:
        with _plain_errors():
            config.check_keys([word for word in sys.argv[1:] if "=" in word])
    main()
