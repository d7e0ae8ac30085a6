import sys

from sertools.cli import main

sys.exit(main())
