"""The methods that the paper compares KPPO with."""
