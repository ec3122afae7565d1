"""One class for each kind of cause. Each proves, without rlvisitor, that its cause is present in a run."""
