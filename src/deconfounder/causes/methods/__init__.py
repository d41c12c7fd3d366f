"""The estimators other than the default, each with the options that only it takes."""
