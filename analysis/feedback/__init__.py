"""Learning from binary evaluative feedback: TAMER, COACH, and TAMER combined with SARSA(λ)."""
