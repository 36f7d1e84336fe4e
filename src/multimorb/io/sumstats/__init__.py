"""Readers and writers of GWAS summary statistics.

A table is read in three steps:

1. `detection` recognises the format from the header (`formats`, `column_aliases`), maps each field
   to a column (`column_mapping`), and checks that the statistics are consistent (`validation`).
2. `reader` streams the rows, and `prefilters` skips those that cannot match the query.
3. `row_parser` converts the remaining rows to the standard columns, with an exclusion reason for
   each unusable row.
"""
