"""Where data meet a prior class: the mixture model, its fit, and the default class."""
