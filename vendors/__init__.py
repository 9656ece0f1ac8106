"""All that squadbus knows of each coding-agent CLI, in one package for each. `catalog` has the contract."""
