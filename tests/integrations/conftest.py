import brazen

brazen.alias_mlx()
