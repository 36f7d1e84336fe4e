"""Gene set enrichment: over-representation analysis and preranked GSEA."""
