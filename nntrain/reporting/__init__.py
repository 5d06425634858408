"""The HTML report of one or several runs, and the descriptions that `nntrain inspect` prints."""
