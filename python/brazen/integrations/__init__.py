"""The functions of other packages that Brazen wraps or replaces under the `mlx` alias.

`table` lists them, `hook` installs them, and there is a folder of replacements for each package.
Nothing else in Brazen changes another package.
"""
