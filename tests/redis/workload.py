"""Writes of every sort that must survive a restart or reach a replica."""

HOUR = 3_600_000


def write_everything(db, tag="a"):
    db.many(
        [
            ("BF.MADD", f"grown:{tag}", *range(500)),
            ("BF.MADD", f"grown:{tag}", *range(495, 505)),
            ("BF.RESERVE", f"full:{tag}", 0.01, 3, "NONSCALING"),
            ("BF.MADD", f"full:{tag}", *range(10)),
            ("PEXPIRE", f"full:{tag}", HOUR),
            ("RL.HIT", f"log:{tag}", 100, HOUR, "COST", 50),
            ("RL.HIT", f"log:{tag}", 100, HOUR),
            ("RL.GCRA", f"bucket:{tag}", 10, HOUR, "COST", 5),
            *[("RL.WEIGH", f"weights:{tag}", 10**6, HOUR, "COST", 70_000)] * 3,
            ("RL.RESERVE", f"weights:{tag}", f"holds:{tag}", "WEIGHTED", 10**6, HOUR, "id"),
            ("RL.SETTLE", f"weights:{tag}", f"holds:{tag}", "WEIGHTED", 10**6, HOUR, "1 1 1 x", 9),
            ("BF.REBUILD", f"rebuilt:{tag}", f"log:{tag}"),
            ("CF.INSERT", f"evicting:{tag}", "CAPACITY", 64, "ITEMS", *range(200)),
            *[("CF.ADD", f"evicting:{tag}", number) for number in range(200, 260)],
            *[("CF.DEL", f"evicting:{tag}", number) for number in range(40)],
            ("EF.RESERVE", f"lasting:{tag}", 0.01, 50, HOUR),
            ("EF.MADD", f"lasting:{tag}", *range(300)),
            ("EF.RESERVE", f"ageing:{tag}", 0.01, 10, 1, "REFRESH"),
            *[("EF.MADD", f"ageing:{tag}", *range(n, n + 30)) for n in range(0, 400, 10)],
            ("HIST.CREATE", f"latency:{tag}", 10),
            ("HIST.ADD", f"latency:{tag}", 3, 12, 250),
            ("NOTE.TIME", f"notes:{tag}", HOUR),
            ("NOTE.RANDOM", f"notes:{tag}"),
            ("PROBE.WRITE", f"half:{tag}", "db.put(key, STRING, b'written'); 1 / 0"),
            ("EVAL", "return redis.call('RL.HIT', KEYS[1], 9, ARGV[1])", 1, f"lua:{tag}", HOUR),
        ]
    )
    transaction = db.pipeline().execute_command("RL.HIT", f"multi:{tag}", 9, HOUR)
    transaction.execute_command("BF.ADD", f"grown:{tag}", "last").execute()
    assert len(db.keys(f"*:{tag}")) == 15
