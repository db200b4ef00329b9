from lit_rl.data.base import UpdateRun as UpdateRun
