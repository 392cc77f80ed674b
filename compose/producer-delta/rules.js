// Forwards every change to deltasync, which drops what must not be published.
export default [
  {
    match: {},
    callback: {
      url: `http://producer/delta?token=${encodeURIComponent(process.env.DELTASYNC_WEBHOOK_TOKEN)}`,
      method: "POST",
    },
    // No gracePeriod and no foldEffectiveChanges: the first reorders changes, and the second can lose them.
    options: { resourceFormat: "v0.0.1", retry: 40 },
  },
];
