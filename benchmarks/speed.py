"""A scan of 1 km² of car-dense 10 cm imagery, beside only decoding the file."""

from benchmarks import common


def main() -> None:
    path, idle = common.dense_km2(), common.start_up("--workers", 1)
    rounds = [(common.decode_seconds(path), common.scan(path, "--workers", 1)) for _ in range(3)]
    decode_s, one = (
        min(seconds for seconds, _ in rounds),
        min((cost for _, cost in rounds), key=lambda cost: cost.cpu_s),
    )
    two = common.scan(path, "--workers", 2)
    print(one.output)
    print(f"only decoding: {decode_s:.2f} core-s; start-up: {idle.cpu_s:.2f} core-s")
    print(
        f"scan less start-up: {one.cpu_s - idle.cpu_s:.2f} core-s, {(one.cpu_s - idle.cpu_s) / decode_s:.2f} x decoding"
    )
    print(f"one worker: {one.cpu_s / one.wall_s:.2f} cores, {one.wall_s:.1f} s, {one.peak_mb:.0f} MB")
    print(f"two workers: {two.cpu_s / two.wall_s:.2f} cores, {two.wall_s:.1f} s, {two.peak_mb:.0f} MB")


if __name__ == "__main__":
    main()
