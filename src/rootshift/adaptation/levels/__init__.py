"""The `levels` method of Tommasi et al.: classify patches by their level of domainness."""
