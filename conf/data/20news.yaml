name: 20news
_target_: otpdag.data.corpora.standard_corpus
_args_: [20news]
