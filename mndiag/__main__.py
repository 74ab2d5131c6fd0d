import sys

from mndiag.cli import main

sys.exit(main())
