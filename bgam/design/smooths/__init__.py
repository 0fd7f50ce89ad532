"""From a basis to a centred, scaled and identifiable smooth."""
