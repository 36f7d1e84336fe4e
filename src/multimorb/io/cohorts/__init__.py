"""Readers of health records (wide, long, UK Biobank, FinnGen, OMOP), and the wide-table writer."""
