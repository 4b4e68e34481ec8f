# Copy to .github/workflows/. Set the repository variable CONVFUZZ_GIT to convfuzz's git URL, put your
# own target in the steps that install and fuzz, and commit a known.json, which may be empty.
name: convfuzz
on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-latest
    steps:
      - run: rustup update stable && cargo install --locked --root . --git "$CONVFUZZ_GIT" convfuzz
        env:
          CONVFUZZ_GIT: ${{ vars.CONVFUZZ_GIT }}
      - uses: actions/upload-artifact@v6
        with:
          name: binary
          path: bin/convfuzz

  fuzz:
    needs: build
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v7
        with:
          name: binary
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install the target
        run: pip install onnx onnxruntime
      - name: Fuzz
        # Every shard has the night's seed. Status 1 is a finding, which the merge judges.
        run: |
          chmod +x convfuzz
          ./convfuzz run --target onnxruntime --time 30m --known known.json \
            --seed "$((GITHUB_RUN_NUMBER * 1000000000))" --shard "$SHARD/$SHARDS" --out "shard-$SHARD" || [ $? -eq 1 ]
        env:
          SHARD: ${{ matrix.shard }}
          SHARDS: ${{ strategy.job-total }}
      - uses: actions/upload-artifact@v6
        if: always()
        with:
          name: shard-${{ matrix.shard }}
          path: shard-${{ matrix.shard }}

  report:
    needs: fuzz
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    steps:
      - uses: actions/download-artifact@v7
      - name: Merge
        run: |
          chmod +x binary/convfuzz
          status=0
          binary/convfuzz report shard-*/ --out merged || status=$?
          cat merged/report.md >> "$GITHUB_STEP_SUMMARY"
          exit "$status"
      - uses: actions/upload-artifact@v6
        if: always()
        with:
          name: report
          path: merged
