"""The baseline: a region run one operation at a time by an array library, as its user would without Cotensor."""
