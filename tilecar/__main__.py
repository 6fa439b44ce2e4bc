"""`python -m tilecar`."""

from tilecar.cli import main

if __name__ == "__main__":
    main()
