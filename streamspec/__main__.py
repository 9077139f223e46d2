"""`python -m streamspec`."""

from streamspec.cli import main

if __name__ == "__main__":
    main()
