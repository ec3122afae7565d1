"""The experiment that varies the settings of the evaluation protocol."""
