import sys

from optrail._cli import main

sys.exit(main())
