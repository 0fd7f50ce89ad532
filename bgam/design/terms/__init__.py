"""Terms in general, and those made of products: fixed and random effects."""
