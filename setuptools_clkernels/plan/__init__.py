"""From the settings to the programs that are to be compiled, and to the files of the project that they need."""
