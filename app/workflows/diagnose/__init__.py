"""A diagnosis: experiments on one run that share a time budget, and name the causes that they confirm."""
