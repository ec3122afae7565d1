"""Decision-tree policies: training by DTPO, distillation by VIPER, and the neural baseline RPO."""
