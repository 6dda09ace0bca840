from trysquare.tasks import tasks

globals().update(tasks())
