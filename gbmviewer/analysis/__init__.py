"""Pure numerics: arrays and geometry in, arrays and numbers out."""
