import sys

from flashkernels._cli import main

sys.exit(main())
