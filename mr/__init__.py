"""The mrjob jobs. Each also runs by itself, as `python mr/NAME.py -r RUNNER`."""
