"""Make what users would otherwise write by hand: projects, recipes, patches, schemas."""
