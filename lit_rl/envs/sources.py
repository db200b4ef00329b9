from lit_rl.envs.base import Step as Step
