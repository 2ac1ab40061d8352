"""`python -m plots docs` refreshes the docs. Any other command is that of `flashkernels`."""

import sys

from flashkernels import _cli
from flashkernels.bench import files
from plots import docs

if __name__ == "__main__":
    if sys.argv[1:] != ["docs"]:
        sys.exit(_cli.main())
    for path, text in docs.refreshed().items():
        files.write(path, text)
