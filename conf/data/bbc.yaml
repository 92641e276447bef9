name: bbc
_target_: otpdag.data.corpora.standard_corpus
_args_: [bbc]
