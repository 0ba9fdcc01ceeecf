"""Benchmark values from the literature."""

# Zheng and Federgruen (1991), as listed in stockpyl's tests: Poisson demand, holding 1, backlog 9, set-up 64,
# lead time 0. Mean demand: s, S, and the long-run cost per period.
ZHENG_FEDERGRUEN = {
    10: (6, 40, 35.022),
    20: (14, 62, 49.173),
    22: (16, 68, 51.632),
    24: (18, 54, 53.518),
    30: (23, 66, 57.819),
    40: (33, 87, 64.512),
    50: (42, 108, 70.975),
    52: (44, 112, 72.246),
    59: (51, 126, 76.679),
    61: (52, 131, 77.929),
    64: (55, 74, 78.402),
    70: (62, 81, 79.037),
}

# Zipkin (2008), Operations Research 56(5), tables 3 and 4: lost sales, mean demand 5, holding 1.
# Demand, shortage cost and lead time: the long-run cost per period of the optimum, and of the best base-stock rule.
ZIPKIN = {
    ("poisson", 4, 1): (4.04, 4.16),
    ("poisson", 4, 2): (4.40, 4.64),
    ("poisson", 4, 3): (4.60, 4.98),
    ("poisson", 4, 4): (4.73, 5.20),
    ("poisson", 19, 1): (6.68, 6.73),
    ("poisson", 19, 2): (7.66, 7.84),
    ("poisson", 19, 3): (8.36, 8.60),
    ("poisson", 19, 4): (8.89, 9.23),
    ("geometric", 4, 1): (9.82, 10.04),
    ("geometric", 4, 2): (10.24, 10.70),
    ("geometric", 4, 3): (10.47, 11.13),
    ("geometric", 4, 4): (10.61, 11.44),
    ("geometric", 19, 1): (19.22, 19.40),
    ("geometric", 19, 2): (20.89, 21.31),
    ("geometric", 19, 3): (22.06, 22.73),
    ("geometric", 19, 4): (22.95, 23.85),
}

# Wagner and Whitin (1958): demands, set-up costs, and the optimum at holding cost 1.
WAGNER_WHITIN = (
    (69, 29, 36, 61, 61, 26, 34, 67, 45, 67, 79, 56),
    (85, 102, 102, 101, 98, 114, 105, 86, 119, 110, 98, 114),
    864,
)

# Gittins indices of a Bernoulli arm at discount 0.9, by its Beta prior.
GITTINS = {(1, 1): 0.7029, (2, 1): 0.8001, (1, 2): 0.5001, (2, 2): 0.6346}

# Expected reward of the always-forward policy over 1,000 steps of the Chain of Strens (2000).
CHAIN_OPTIMUM = 3663.69

# De Moor et al. (2022), as in table 3 of Farrington et al. (2025). Life, lead time, issue and waste cost: the simulated
# discounted cost of the optimum and of the best base-stock rule up to 10, and the optimum's exact expectation.
DE_MOOR = {
    (2, 1, "fifo", 7): (1457, 1474, 1457.28),
    (2, 1, "lifo", 10): (1571, 1581, 1570.86),
    (2, 2, "lifo", 7): (1551, 1590, 1551.42),
    (2, 2, "fifo", 10): (1469, 1504, 1469.01),
    (3, 1, "lifo", 7): (1490, 1500, 1489.97),
    (3, 1, "fifo", 10): (1425, 1436, 1425.1),
    (3, 2, "fifo", 7): (1435, 1456, 1435.75),
    (3, 2, "lifo", 10): (1526, 1544, 1526.34),
    (4, 1, "fifo", 7): (1422, 1430, 1422.52),
    (4, 1, "lifo", 10): (1465, 1481, 1465.08),
    (4, 2, "lifo", 7): (1480, 1496, 1480.79),
    (4, 2, "fifo", 10): (1432, 1453, 1432.68),
    (5, 1, "lifo", 7): (1443, 1454, 1443.66),
    (5, 1, "fifo", 10): (1422, 1430, 1422.47),
    (5, 2, "fifo", 7): (1432, 1453, 1432.45),
    (5, 2, "lifo", 10): (1467, 1484, 1467.49),
}

# The instances of Böttcher, Asikis and Fragkos. Lead time, the costs of expediting, shortage and holding, and the
# maximum demand: the long-run cost of the optimum and of a capped dual index, both recomputed from the definition.
DUAL_SOURCING = {
    (2, 5, 95, 5, 4): (16.7698, 16.8484),
    (2, 10, 95, 5, 4): (19.7333, 19.8),
    (2, 20, 95, 5, 4): (22.824, 22.9923),
    (4, 5, 95, 5, 4): (16.8931, 16.9497),
    (4, 10, 95, 5, 4): (20.6122, 20.9984),
    (4, 20, 95, 5, 4): (25.022, 25.0441),
    (2, 5, 95, 5, 8): (32.2716, 32.2889),
    (2, 10, 95, 5, 8): (37.2348, 37.4341),
    (2, 20, 95, 5, 8): (41.6348, 41.8211),
    (4, 5, 95, 5, 8): (32.71, 32.9375),
    (4, 10, 95, 5, 8): (39.2476, 39.5235),
    (4, 20, 95, 5, 8): (46.0158, 46.3001),
    (3, 5, 495, 5, 4): (16.8767, 16.919),
    (3, 10, 495, 5, 4): (20.3411, 20.4657),
    (3, 20, 495, 5, 4): (24.3356, 24.4024),
    (3, 5, 495, 5, 8): (32.6039, 32.9338),
    (3, 10, 495, 5, 8): (38.89, 39.3028),
    (3, 20, 495, 5, 8): (46.1988, 46.3333),
    (3, 5, 85, 15, 4): (39.4787, 39.6672),
    (3, 10, 85, 15, 4): (44.5729, 45.172),
    (3, 20, 85, 15, 4): (50.884, 51.8159),
    (3, 5, 85, 15, 8): (71.1944, 71.3893),
    (3, 10, 85, 15, 8): (81.3871, 81.6786),
    (3, 20, 85, 15, 8): (93.6853, 94.5186),
}

# Shang and Song (2003), table 1. Shortage cost and echelon holding costs: levels and cost. Lists start at the customer.
SHANG_SONG = {
    (9, (0.25, 0.25, 0.25, 0.25)): ((8, 13, 18, 22), 12.688),
    (9, (0.25, 2.5, 2.5, 0.25)): ((9, 10, 13, 19), 53.008),
    (99, (0.25, 0.25, 0.25, 0.25)): ((11, 17, 22, 27), 16.206),
    (99, (0.25, 2.5, 2.5, 0.25)): ((11, 14, 18, 26), 74.564),
}

# Serial systems of Alvo et al. The store's lead time and shortage cost: the optimum, recomputed from the definition.
SERIAL = {
    (1, 4): 6.899,
    (1, 19): 9.608,
    (2, 4): 7.598,
    (2, 19): 10.67,
    (3, 4): 8.206,
    (3, 19): 11.592,
    (4, 4): 8.752,
    (4, 19): 12.42,
}

# Alvo et al., transshipment depot. Store count, store lead time and shortage cost: the lower bound on cost per store.
TRANSSHIPMENT = {
    (3, 2, 4): 5.753735,
    (3, 2, 9): 7.213631,
    (3, 6, 4): 7.717182,
    (3, 6, 9): 9.675263,
    (5, 2, 4): 5.296388,
    (5, 2, 9): 6.640241,
    (5, 6, 4): 7.169472,
    (5, 6, 9): 8.988583,
    (10, 2, 4): 5.535855,
    (10, 2, 9): 6.940467,
    (10, 6, 4): 7.54623,
    (10, 6, 9): 9.460935,
}

# Alvo et al., warehouse with lost sales. Store count: the cost per store of their neural policy.
WAREHOUSE = {3: 5.6, 5: 5.26, 10: 5.72, 20: 5.9, 30: 5.61, 50: 5.42}
