"""Points: appended to a journal, sealed into chunks, and read from both."""
