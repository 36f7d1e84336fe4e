"""The report of `cohort check` and `cohort convert`."""
