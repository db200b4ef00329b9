"""PettingZoo and OpenSpiel games: opponents, matches and teams."""
