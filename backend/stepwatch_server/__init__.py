"""The Stepwatch server and command line. Importing this package loads nothing heavy."""
