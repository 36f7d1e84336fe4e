"""`mr harmonise` and `mr phewas`: instrument selection and allele harmonisation from GWAS files."""
