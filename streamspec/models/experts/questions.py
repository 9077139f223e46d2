FUNCTIONS = ("lines", "gate", "variances", "common_line")
