"""Attribution and counterfactual views."""
