"""Survival TMLE through the cause-specific hazards, for one baseline treatment.

Moore and van der Laan (2009); Benkeser, Carone and Gilbert (2018); Cai and van der Laan (2020).
"""
