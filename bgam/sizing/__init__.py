"""What a pilot fit settles for a model: the size of each basis, and of the default priors."""
