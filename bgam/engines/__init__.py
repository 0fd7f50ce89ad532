"""The methods that turn a model into a posterior, a folder for each."""
