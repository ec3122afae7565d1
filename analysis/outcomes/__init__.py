"""Monte Carlo rollouts of a parametric policy, after MDPvis (McGregor et al., 2015)."""
