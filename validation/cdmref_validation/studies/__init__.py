"""The simulation studies of two published papers, rerun and compared with their figures."""
