model: {arch: uwdet-n}
