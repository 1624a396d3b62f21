def get_study():
    return {
        "config": "smoke",
        "seeds": [0, 1],
        "overrides": {
            "clip_steps": 0,
            "evaluation.controls": False,
            "evaluation.max_steps": 20,
            "model.hidden": 16,
            "policy.hidden": 8,
            "adapt.rank": 2,
            "games": "minatar:breakout,minatar:space_invaders",
            "tokenizer.kind": "patches",
            "tokenizer.codes": 48,
            "model.width": 8,
            "policy.reach": 1,
            "policy.channels": 2,
        },
        "arms": {"tokwm": {}, "no_lora": {"adapt.mode": "heads"}},
    }
